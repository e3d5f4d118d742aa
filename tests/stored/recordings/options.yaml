# The options of each recorded run. Paths are from tests/stored/.
posts-centralized:
  config: posts/centralized
  options:
    <<: &words
      <<: &posts {data.path: format-3/posts.csv}
      features.buckets: 64
    trainer.epochs: 6
    trainer.batch_size: 32
posts-fedavg: {config: posts/fedavg, options: &rounds {<<: *words, federation.rounds: 4}}
posts-fedopt: {config: posts/fedopt, options: *rounds}
posts-fedprox: {config: posts/fedprox, options: *rounds}
posts-fedavg-synthetic:
  config: posts/fedavg
  options: {data.synthetic_users: 60, features.buckets: 64, federation.rounds: 4, seed: 3}
posts-dp-paper: {config: posts/dp-paper, options: &noised {<<: *rounds, privacy.noise: seeded}}
posts-dp-fedavg: {config: posts/dp-fedavg, options: *noised}
posts-dp-fedavg-sampled: {config: posts/dp-fedavg, options: {<<: *noised, federation.fraction: 0.5}}
posts-dp-fedavg-distributed:
  config: posts/dp-fedavg
  options: {<<: *noised, privacy.trust: distributed}
posts-dp-sgd: {config: posts/dp-sgd, options: {<<: *words, trainer.epochs: 2, privacy.noise: seeded}}
posts-linear:
  config: posts/linear
  options:
    <<: &sentences
      <<: &bert {<<: *posts, features.encoder: format-3/bert, features.chunk_tokens: 64}
      features.int8: false
    features.word_buckets: 32
    trainer.epochs: 6
posts-frozen: {config: posts/frozen, options: {<<: *sentences, trainer.epochs: 6}}
posts-dp:
  config: posts/dp
  options: &private {<<: *sentences, federation.rounds: 6, privacy.noise: seeded}
posts-dp-distributed: {config: posts/dp, options: {<<: *private, privacy.trust: distributed}}
posts-dp-personal: {config: posts/dp, options: {<<: *private, sites.count: 2, sites.model: personal}}
posts-dp-closed-form: {config: posts/dp-closed-form, options: {<<: *bert, privacy.noise: seeded}}
posts-dp-closed-form-local:
  config: posts/dp-closed-form
  options: {<<: *bert, privacy.noise: seeded, privacy.trust: local, privacy.epsilon: 8}
posts-encoder:
  config: posts/encoder
  options:
    <<: &tuned {<<: *bert, features.max_chunks: 2, data.train_samples: 24, data.test_samples: 10}
    trainer.epochs: 2
posts-encoder-fedopt:
  config: posts/encoder-fedopt
  options: &tuned-in-rounds {<<: *tuned, federation.rounds: 3, federation.fraction: 0.25}
posts-encoder-dp:
  config: posts/encoder-dp
  options: {<<: *tuned-in-rounds, model.lora_rank: 2, privacy.noise: seeded}

surveys-linear:
  config: surveys/linear
  options: {<<: &surveys {data.synthetic_users: 80}, trainer.epochs: 6}
surveys-dp:
  config: surveys/dp
  options: &answers {<<: *surveys, federation.rounds: 6, privacy.noise: seeded}
surveys-dp-distributed: {config: surveys/dp, options: {<<: *answers, privacy.trust: distributed}}
surveys-dp-local:
  config: surveys/dp
  options: {<<: *answers, privacy.trust: local, privacy.epsilon: 30}
surveys-linear-randomised-response:
  config: surveys/linear
  options: &replaced {<<: *surveys, trainer.epochs: 6, privacy.epsilon: 12, privacy.noise: seeded}
surveys-linear-synthetic:
  config: surveys/linear
  options: {<<: *replaced, privacy.mechanism: synthetic}
surveys-linear-alone:
  config: surveys/linear
  options:
    <<: &sites
      data.path: [format-3/north.csv, format-3/south.csv]
      data.schema: synthetic-office
    sites.model: alone
    trainer.epochs: 6
surveys-dp-personal:
  config: surveys/dp
  options: {<<: *sites, sites.model: personal, federation.rounds: 6, privacy.noise: seeded}
surveys-dp-site-clients:
  config: surveys/dp
  options: {<<: *sites, sites.as_clients: true, federation.rounds: 6, privacy.noise: seeded}
surveys-transfer:
  config: surveys/transfer
  options: {<<: *surveys, features.encoder: format-3/bert, trainer.epochs: 6}
surveys-transfer-dp:
  config: surveys/transfer-dp
  options: {<<: *answers, features.encoder: format-3/bert}
surveys-ft-transformer:
  config: surveys/ft-transformer
  options:
    <<: &tabular {<<: *surveys, model.layers: 1, model.width: 16}
    trainer.epochs: 2
surveys-ft-transformer-800: {config: surveys/ft-transformer-800, options: {<<: *tabular, trainer.epochs: 2, data.train_samples: 64}}
surveys-ft-transformer-fedavg:
  config: surveys/ft-transformer-fedavg
  options: {<<: *tabular, federation.rounds: 2, shards.clients: 3}
surveys-ft-transformer-dp:
  config: surveys/ft-transformer-dp
  options: {<<: *surveys, trainer.epochs: 2, trainer.batch_size: 32, privacy.noise: seeded}
surveys-zero-shot:
  config: surveys/zero-shot
  options: &prompted
    <<: *surveys
    prompts.model: format-2/llama
    prompts.max_new_tokens: 2
    data.train_samples: 24
    data.validation_samples: 4
    data.test_samples: 8
    shards.clients: 2
surveys-few-shot: {config: surveys/few-shot, options: {<<: *prompted, prompts.shots: 2}}
surveys-lora: {config: surveys/lora, options: &adapted {<<: *prompted, model.lora_rank: 2}}
surveys-fedavg: {config: surveys/fedavg, options: *adapted}
surveys-split: {config: surveys/split, options: &split {<<: *adapted, model.head_width: 8}}
surveys-generalist:
  config: surveys/generalist
  options:
    <<: *split
    data.test_sets: {OST: [synthetic-office], D-42: [synthetic-campus], SD: [synthetic-campus], MHD: [synthetic-office, synthetic-campus]}
