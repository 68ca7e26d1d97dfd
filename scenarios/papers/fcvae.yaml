# FCVAE (Kazmi, Hassan, Qamar, Nisar and Al-Betar, IEEE Access 13, 2025), on InSDN's 48 features.
#
#     testbed run papers/fcvae --data InSDN/
#
# For the paper's other classifier: --set model=cnn1d. Its alpha is only "small"; 0.1 is ours.

data: {scaling: minmax}

federation:
  clients: 4
  partition: {dirichlet: {alpha: 0.1}}

training: {rounds: 5, epochs: 10, optimizer: adam}

defenses:
  fcvae: fcvae
  latent: {fcvae: {space: latent}}  # the write-up's other reading
  pooled_gaussian: pooled_gaussian  # control: the same statistics with no VAE
  oversample: oversample  # control: more rows with no statistics

references: [centralised, local_only]
target: {binary_f1: 0.9}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
