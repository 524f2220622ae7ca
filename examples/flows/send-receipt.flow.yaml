# yaml-language-server: $schema=../../schemas/flow.schema.json
description: Mails a receipt, once.
inputSchema:
  required: [email, amount]
  properties:
    email: { type: string, format: email }
    amount: { type: integer }
steps:
  - id: mail
    http:
      method: POST
      url: ${{ secrets.SERVICES_URL }}/mail
      headers:
        Authorization: Bearer ${{ secrets.MAIL_TOKEN }}
        Idempotency-Key: ${{ idempotencyKey }}
      json:
        to: ${{ input.email }}
        text: Thank you for your ${{ (input.amount / 100).toFixed(2) }} euros.
    retries: 3
output:
  mailId: ${{ steps.mail.body.id }}
