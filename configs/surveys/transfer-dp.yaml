# fedmental run surveys/transfer-dp --data.path survey.csv --privacy.epsilon 1
# surveys/dp, with the encoder of surveys/transfer. Carrying weights over spends no more epsilon.
base: surveys/dp
features: {encoder: sentence-transformers/all-MiniLM-L6-v2}
