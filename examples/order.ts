import { workflow } from "stepwell";
import { post } from "./service.ts";

interface Order {
  /** The base URL of the shop's services. */
  api: string;
  order: string;
  items: string[];
  amount: number;
}

// A message on `stepwell.trigger.<organization>.order.placed` starts a run. A second message for the same order starts
// nothing, because of the workflow id and the reuse policy.
export default workflow<Order>(
  {
    name: "order",
    triggers: [{ event: "order.placed" }],
    workflowId: "order-{input.order}",
    reusePolicy: "reject_duplicate",
  },
  async ({ input: { api, order, items, amount }, step }) => {
    // If the run fails or is cancelled, the undo functions run, newest first. They use the order's id and not the
    // step's result, because a step whose outcome is unknown is undone without a result.
    await step.run("reserve", ({ idempotencyKey }) => post(`${api}/reservations`, idempotencyKey, { order, items }), {
      undo: (_, { idempotencyKey }) => post(`${api}/releases`, idempotencyKey, { order }),
    });
    await step.run("charge", ({ idempotencyKey }) => post(`${api}/charges`, idempotencyKey, { order, amount }), {
      undo: (_, { idempotencyKey }) => post(`${api}/refunds`, idempotencyKey, { order }),
    });

    const packed = await step.waitForEvent("packed", { event: "order.packed", match: { order }, timeout: "3d" });
    if (!packed) throw new Error(`order ${order} was not packed in time`);

    const shipment = await step.run("ship", ({ idempotencyKey }) => post(`${api}/shipments`, idempotencyKey, { order }));
    return { shipment: shipment.id };
  },
);
