# Also trains the backbone: openset train photos/ -c configs/photos-finetune.yaml
backbone: convnext_tiny.fb_in22k
mode: finetune
