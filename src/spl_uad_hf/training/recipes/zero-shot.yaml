# spl-uad train --recipe zero-shot --data DATA --output_dir OUT
# The paper's CLIP baseline: frozen towers and the descriptions. Only the fusion and the threshold are fitted.
context: none
num_text_prompts: 0
num_image_prompts: 0
first_prompted_block: 0.92
text_consistency_weight: 0
image_consistency_weight: 0
num_train_epochs: 0
