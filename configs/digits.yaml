# How the shipped model was made:
# openset train builtin:digits -c configs/digits.yaml -o checkpoints/digits.ckpt
backbone: small-cnn
small_cnn:
  width: 16
known: 0,1,2,3,4,5
training:
  epochs: 30
  batch_size: 32
  logger: none
calibration:
  held_out: 0.3
  burst_cut: 0
