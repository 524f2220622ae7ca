# This flow does the same as `steps3`. The declared id gives a run that is started by webhook or NATS the same work as a
# run that is started through the API.
triggers:
  - webhook: {}
  - event: flow3
workflowId: run-${{ input.n }}
steps:
  - { id: a, set: "${{ input.n + 1 }}" }
  - { id: b, code: return steps.a + 1 }
  - { id: c, set: "${{ steps.b + 1 }}" }
output: ${{ steps.c }}
