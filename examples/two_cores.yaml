# python examples/paper_tables.py --config examples/two_cores.yaml --data DATA --output_dir OUT
# One budget for every system, small enough for a CPU with bfloat16. Run it from the project's folder.
backbone: google/siglip-base-patch16-224
max_steps: 60
learning_rates: [3.0e-4, 2.0e-3]
max_train_samples: 1000
max_samples: 320
settings:
  batch_size: 16
  lr_scheduler_type: cosine
  warmup_share: 0.05
  eval_steps: 60
  exact_validation: false
  physical: {image_size: 112}
  digital: {image_size: 112}
  # Only the last three blocks of each tower are adapted, so that the pass below them is made once.
  first_prompted_block: 9
  first_prompted_text_block: 9
  num_views: 1
  descriptions: examples/few_descriptions.yaml
  num_context_tokens: 3
