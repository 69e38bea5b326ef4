# spl-uad train --recipe lora --data DATA --output_dir OUT
# The small pair with a tuned image tower, at about a third of the operations. It does not yet beat the starter.
extends: small
num_blocks: 0.67  # 8 of 12: a screen or a sheet shows in the scene, which takes depth and few pixels.
first_tuned_block: 0.5
physical: {image_size: 112}
# A generator's traces are fine detail, which the first blocks see.
digital: {image_size: 168, num_blocks: 0.34, first_tuned_block: 0}
lora_rank: 8
lora_layers: all-linear
tune_layer_norms: true
context: image
num_text_prompts: 0
readout_blocks: [0.75, 1.0]
patch_loss_weight: 1
text_consistency_weight: 0

crop_width_range: [1.0, 3.2]
box_jitter: 0.1
widening: 0
paired_share: 0.7
cues: [simulated_screen, simulated_edges, simulated_blend, simulated_edit, simulated_generation]

num_train_epochs: 10
batch_size: 24
learning_rate: 1.0e-3
average_share: 0.2
readout_decay: 3
