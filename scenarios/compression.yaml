# What do smaller uploads cost, with and without an attacker? Upload counts the bytes that were
# really encoded, indices and scales included.

federation:
  per_round: 5  # of the 10 clients, drawn anew each round

adversary: {clients: 1}

attacks:
  flip+noise: [label_flip, {gaussian_noise: {std: 1.0}}]  # attacks chain too
  in_budget: within_budget  # knows the codecs, and stays within the honest norm

defenses:
  norm_clip: norm_clip
  # Codecs run on the client, and filters on the server. Error feedback wraps all the codecs.
  top10: [top_k, quantize]
  top10+ef+clip: [top_k, quantize, error_feedback, norm_clip]
  top4+ef+clip:
    - top_k: {ratio: 0.04, scope: global}
    - quantize: {bits: 1}
    - error_feedback
    - norm_clip
  top10+median: [top_k, quantize, median]
  top10+senders: [top_k, quantize, norm_clip, sender_median]
  top10+screen: [top_k, quantize, hamming_screen]

link: {upload_mbps: 1, download_mbps: 10}  # turns bytes into seconds
