# spl-uad train --recipe paper --data DATA --output_dir OUT
# Stated in the paper:
backbone: openai/clip-vit-base-patch16
learning_rate: 1.0e-6
batch_size: 32
loss: cross_entropy

# Our reading of what it leaves open:
num_context_tokens: 5
num_text_prompts: 5
num_image_prompts: 5
text_consistency_weight: 20
image_consistency_weight: 25
crop_width: 1.3
cue_share: 0.5
num_train_epochs: 10
