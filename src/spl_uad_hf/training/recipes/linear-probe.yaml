# spl-uad train --recipe linear-probe --data DATA --output_dir OUT
# The paper's CLIP-V baseline: a linear head for each family on the frozen image tower's last class token.
extends: zero-shot
classifier: linear
num_train_epochs: 10
learning_rate: 3.0e-3
lr_scheduler_type: cosine
