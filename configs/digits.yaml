# The demo's network, on one random split. Only 216 known images are tested, so try several seeds:
# openset train builtin:digits -c configs/digits.yaml --seed 1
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
