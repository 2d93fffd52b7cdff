# The defaults, spelt out: openset train photos/ -c configs/photos-frozen.yaml
backbone: convnext_tiny.fb_in22k
mode: frozen
head: blend
filter: lof
reject_rate: 0.05
