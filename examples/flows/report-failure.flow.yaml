# yaml-language-server: $schema=../../schemas/flow.schema.json
description: Tells the team when a run of one of these flows fails.
triggers:
  - error: [payment-received, expense, import-contacts]
steps:
  - id: tell
    http:
      method: POST
      url: ${{ secrets.SERVICES_URL }}/chat
      headers: { Idempotency-Key: "${{ idempotencyKey }}" }
      json:
        text: "${{ input.workflow }} failed in run ${{ input.id }}: ${{ input.error.message }}"
    retries: 5
