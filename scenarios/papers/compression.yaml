# Compression with robust aggregation, as a practitioner's write-up ran it on CIC-IDS2017.
#
#     testbed run papers/compression --data MachineLearningCVE/
#
# Cut to fit 2 cores, where it takes 45 minutes. For all rows: --set data.max_rows=null
# The write-up leaves open the optimiser, the partition's alpha and the size of the noise.

data: {max_rows: 5000}
federation: {clients: 10, per_round: 5}
model: cnn_bilstm
training: {rounds: 60, optimizer: adam}
adversary: {clients: 1}

attacks:
  flip+noise: [label_flip, gaussian_noise]

defenses:
  clipping: norm_clip
  top_k: top_k
  8bit: quantize
  full: [top_k, quantize, median]
  ef+clip: [top_k, quantize, error_feedback, norm_clip]  # not in the write-up

target: {binary_f1: 0.9}
link: {upload_mbps: 10}
