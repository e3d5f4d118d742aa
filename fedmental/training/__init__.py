"""Features -> a trained model: centralized or federated, with or without privacy."""
