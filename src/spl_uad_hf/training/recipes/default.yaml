# spl-uad train --data DATA --output_dir OUT
# CLIP with the settings that measure best on the small pair. Its accuracy is unmeasured.
backbone: openai/clip-vit-base-patch16
close_up_width: 1.3
num_blocks: 0.75  # 9 of 12, so that two crops cost about as much as one plain pass.
first_prompted_block: 0.9  # The last of those.
readout_blocks: [0.45, 0.67, 0.9]  # After 4, 6 and 8.
face_windows: true
classes_from_data: true
loss: squared
text_consistency_weight: 1
image_consistency_weight: 0

crop_width: 2.5
crop_width_range: [1.1, 3.2]
box_jitter: 0.15
flip: true
degradation: 0.35
widening: 0.45
cue_share: 0.5
cue_candidates: 1
rare_type_repeats: 3

num_train_epochs: 16
batch_size: 128
learning_rate: 3.0e-3
lr_scheduler_type: cosine
warmup_share: 0.05
readout_decay: 6
