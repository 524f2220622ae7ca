import { workflow } from "stepwell";
import { z } from "zod";

const Input = z.object({ n: z.number().int().nonnegative(), pad: z.string().max(1000) });

export default workflow({ name: "packaged" }, async ({ input, step }) => {
  let { n } = Input.parse(input);
  for (let done = 0; done < 3; done++) n = await step.run("add", () => n + 1);
  return n;
});
