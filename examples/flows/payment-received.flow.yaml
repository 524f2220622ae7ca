# yaml-language-server: $schema=../../schemas/flow.schema.json
description: Takes a signed webhook, answers at once, and has a sub-flow send the receipt.
triggers:
  - webhook:
      signature: { scheme: standard, secret: PAYMENT_WEBHOOK_SECRET }
    if: input.type == "payment.succeeded"
steps:
  - respond: { status: 202, body: { received: true } }
  - id: receipt
    call:
      workflow: send-receipt
      input: ${{ input.data }}
output: ${{ steps.receipt }}
