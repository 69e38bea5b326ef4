# spl-uad train --recipe coop --data DATA --output_dir OUT
# The paper's CoOp baseline: one shared prompt, learnt at the text tower's input alone.
extends: zero-shot
num_text_prompts: 16
text_prompt_depth: 1
shared_branch: true
loss: cross_entropy
num_train_epochs: 10
learning_rate: 2.0e-3
lr_scheduler_type: cosine
