# spl-uad train --recipe small --data DATA --output_dir OUT
# DINOv2-small with MiniLM, which trains on a laptop. The starter's recipe.
extends: default
backbone: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056+sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
digital: {image_size: 140, num_blocks: 0.42, first_tuned_block: 0}  # In patches of 14 pixels.
