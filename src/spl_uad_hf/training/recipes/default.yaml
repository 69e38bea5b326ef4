# spl-uad train --data DATA --output_dir OUT
# CLIP with the settings that measure best on the small pair. Its accuracy is unmeasured.
backbone: openai/clip-vit-base-patch16
first_prompted_block: 0.92  # The last of 12 blocks.
readout_blocks: [0.34, 0.5, 0.67, 0.84]  # After 4, 6, 8 and 10 of 12.
focus_width: 1.2
face_windows: true
classes_from_data: true
loss: squared
text_consistency_weight: 1
image_consistency_weight: 0

crop_width: 2.5
crop_width_range: [1.1, 3.2]
box_jitter: 0.05
flip: true
degradation: 0.3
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
