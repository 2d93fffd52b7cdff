# Also trains the backbone. For a GPU, and hundreds of photos a class:
# openset train photos/ -c configs/photos-finetune.yaml
backbone: convnext_tiny.fb_in22k
mode: finetune
training:
  epochs: 5
  batch_size: 32
augment:
  flip: true
  zoom: 0.2
