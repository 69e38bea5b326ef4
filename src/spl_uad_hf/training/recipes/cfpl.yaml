# spl-uad train --recipe cfpl --data DATA --output_dir OUT
# The paper's CFPL-FAS baseline: prompts from a picture's content and style weigh its feature's channels.
extends: zero-shot
classifier: cfpl
num_text_prompts: 16
shared_branch: true
# LoRA stands in for its tuning of the whole image tower, which no adapter could hold.
lora_rank: 8
lora_layers: all-linear
first_prompted_block: 0
num_train_epochs: 10
learning_rate: 1.0e-3
lr_scheduler_type: cosine
warmup_share: 0.05
