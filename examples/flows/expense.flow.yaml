# yaml-language-server: $schema=../../schemas/flow.schema.json
description: Pays an expense back. One over 100 euros needs a manager's approval.
triggers:
  - event: expense.submitted
workflowId: expense-${{ input.id }}
reusePolicy: reject_duplicate
steps:
  - id: manager
    if: input.amount > 10000
    approval:
      message: Pay ${{ input.amount / 100 }} euros to ${{ input.employee }}?
      timeout: 3d
      onReject:
        - emit: { event: expense.declined, body: "${{ input }}" }
  - id: pay
    http:
      method: POST
      url: ${{ secrets.SERVICES_URL }}/transfers
      headers: { Idempotency-Key: "${{ idempotencyKey }}" }
      json: { to: "${{ input.employee }}", amount: "${{ input.amount }}" }
    retries: 3
output:
  transferId: ${{ steps.pay.body.id }}
  approvedBy: ${{ steps.manager?.by }}
