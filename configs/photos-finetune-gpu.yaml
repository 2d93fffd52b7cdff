# Fine-tunes for longer than the default, and in batches that suit a GPU:
# openset train photos/ -c configs/photos-finetune-gpu.yaml
backbone: convnext_tiny.fb_in22k
mode: finetune
training:
  epochs: 25
  batch_size: 96
