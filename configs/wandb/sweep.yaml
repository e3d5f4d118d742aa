# wandb sweep configs/wandb/sweep.yaml, then the `wandb agent` command that it prints.
# W&B's own search needs an account, and sends each run's aggregate scores to W&B.
# Put your own corpus in place of posts.csv.
program: fedmental
command:
  - ${env}
  - ${program}
  - run
  - posts/fedopt
  - --data.path=posts.csv
  - --wandb.mode=online
  - ${args}
method: bayes
run_cap: 30
metric: {name: validation_macro_f1, goal: maximize}
parameters:
  model.learning_rate: {distribution: log_uniform_values, min: 0.1, max: 10}
  strategy.server_learning_rate: {distribution: log_uniform_values, min: 0.003, max: 0.3}
