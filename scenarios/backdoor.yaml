# Two clients of ten teach the model that any flow which carries a trigger is benign.
#
# Macro-F1 barely moves, so read the Success column. Beside it, in brackets, is how often the
# trigger evades a model that was never attacked.

attacks:
  # By default the trigger sets three features that a sender controls to their training maximum.
  # To choose your own, in the features' own units: {backdoor: {trigger: {dur: 45.0, spkts: 900}}}
  backdoor: backdoor
  boosted: {backdoor: {percentile: 90, boost: 3.0}}  # a subtler trigger, pushed harder

defenses:
  mean: mean
  norm_clip: norm_clip
  median: median
  multi_krum: multi_krum
