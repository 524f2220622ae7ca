# As `steps3`. The declared id gives a run by webhook or NATS the work that one by the API has.
triggers:
  - webhook: {}
  - event: flow3
workflowId: run-${{ input.n }}
steps:
  - { id: a, set: "${{ input.n + 1 }}" }
  - { id: b, code: return steps.a + 1 }
  - { id: c, set: "${{ steps.b + 1 }}" }
output: ${{ steps.c }}
