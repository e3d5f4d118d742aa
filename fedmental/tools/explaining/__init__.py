"""Run folder and its data -> the words behind a model's answers, by Captum."""
