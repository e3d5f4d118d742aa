"""The two kinds of study, each from its files to a model that is ready to train and test."""
