# The suite that leaderboard.py runs, with the default training and 2 attackers of 10.
data: {max_rows: 10000}
seeds: [10, 11, 12]

attacks:
  flip: label_flip
  flip+blend: [label_flip, disobey, blend_in]
  rare class: {rare_class_suppression: {push: 0.5}}
  alie: alie
  alie up: {alie: {z: 1}}
  ipm: ipm
  fang_trim: fang_trim
  tailored: tailored
  maximum: backdoor
  90th: {backdoor: {percentile: 90}}
  90th+blend: [{backdoor: {percentile: 90}}, disobey, blend_in]
  evasive: {evasive_backdoor: {percentile: 90}}
  shifting: shifting_backdoor

defenses:
  fedavg+m: server_momentum
  norm_clip: norm_clip
  norm_clip+m: [norm_clip, server_momentum]
  median: median
  median+m: [median, server_momentum]
  trimmed_mean: trimmed_mean
  trimmed_mean+m: [trimmed_mean, server_momentum]
  nnm+trimmed_mean: [nnm, trimmed_mean]
  nnm+trimmed_mean+m: [nnm, trimmed_mean, server_momentum]
  multi_krum: multi_krum
  multi_krum+m: [multi_krum, server_momentum]
  flame: flame
  flame+m: [flame, server_momentum]
  fltrust: fltrust
  fltrust+m: [fltrust, server_momentum]
  fltrust+m0.9: [fltrust, {server_momentum: {beta: 0.9}}]  # as much as bulwark has
  bulwark: bulwark
  bulwark+compression: [{top_k: {ratio: 0.2}}, {quantize: {bits: 4}}, error_feedback, bulwark]
