expiry:
  warning: {percent: 9, leaf: 30d, ca: 180d}
  failing: {percent: 3, leaf: 7d, ca: 30d}
