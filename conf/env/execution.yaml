# Execute an order over a day: on a synthetic market, or on the minute bars in env.data
defaults:
  - /schema/env/execution@_here_

name: execution
