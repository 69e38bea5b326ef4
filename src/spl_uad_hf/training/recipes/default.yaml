# spl-uad train --data DATA --output_dir OUT
# CLIP with the settings that measure best on the small pair. Its accuracy is unmeasured.
backbone: openai/clip-vit-base-patch16
num_blocks: 0.67  # 8 of 12: a screen or a sheet shows in the scene, which takes depth and few pixels.
first_tuned_block: 0.5
physical: {image_size: 112}
# A generator's traces are fine detail, which the first blocks see.
digital: {image_size: 144, num_blocks: 0.42, first_tuned_block: 0}
close_up_width: 1.2
lora_rank: 8
lora_layers: all-linear
tune_layer_norms: true
first_prompted_block: 0.9  # The last block in use.
context: image
num_text_prompts: 0
readout_blocks: [0.75, 1.0]
face_windows: true
classes_from_data: true
classifier: linear+text
loss: squared
patch_loss_weight: 1
text_consistency_weight: 0
image_consistency_weight: 0

crop_width: 2.5
crop_width_range: [1.0, 3.2]
box_jitter: 0.1
flip: true
degradation: 0.35
paired_share: 0.7
separate_live: true
cue_share: 0.5
cues: [simulated_screen, simulated_edges, simulated_blend, simulated_edit, simulated_generation]
cue_candidates: 1
rare_type_repeats: 3

num_train_epochs: 20
batch_size: 32
learning_rate: 1.0e-3
lr_scheduler_type: cosine
warmup_share: 0.05
average_share: 0.2
readout_decay: 3
