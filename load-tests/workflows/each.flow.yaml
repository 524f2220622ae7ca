steps:
  - id: all
    forEach:
      items: input.items
      parallelism: 10
      steps:
        - set: ${{ item.n * input.factor }}
output: ${{ steps.all.reduce((sum, n) => sum + n, 0) }}
