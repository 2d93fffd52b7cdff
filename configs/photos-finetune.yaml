# Also trains the backbone, on subjects that may be mirrored:
# openset train photos/ -c configs/photos-finetune.yaml
backbone: convnext_tiny.fb_in22k
mode: finetune
augment:
  flip: true
  zoom: 0.2
