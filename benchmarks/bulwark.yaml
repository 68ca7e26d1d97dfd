# The attacks that break bulwark, with the settings of leaderboard.yaml, for docs/leaderboard.md.
data: {max_rows: 10000}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

attacks:
  tailored: tailored
  generic: {backdoor: {target: Generic, boost: 2}}

defenses:
  bulwark: bulwark
  fltrust+m: [fltrust, server_momentum]
