import { equal, rejects, same, throws } from "../assert.js";

const parse = (body, type) => new Response(body, { headers: { "content-type": type } }).formData();

export default {
  "a blob joins and copies its parts": async () => {
    const bytes = Uint8Array.of(98);
    const blob = new Blob(["é", bytes, new Blob(["c"]), 1], { type: "Text/Plain" });
    bytes[0] = 0;
    new Uint8Array(await blob.arrayBuffer()).fill(0);
    equal([blob.size, blob.type, await blob.text()], [5, "text/plain", "ébc1"]);
    equal([await blob.slice(2, -1).bytes(), blob.slice().type, blob.slice(0, 1, "a/b").type], [[98, 99], "", "a/b"]);
    equal(new Blob([], { type: "a\r\nb" }).type, "");
    throws("TypeError", () => new Blob("text"));
  },
  "a file is a named blob": async () => {
    const file = new File(["a"], "a.txt", { lastModified: 5 });
    equal([file instanceof Blob, file.name, file.lastModified, file.size], [true, "a.txt", 5, 1]);
    throws("TypeError", () => new File([]));
  },
  "a form holds strings and files": async () => {
    const form = new FormData();
    const file = new File(["a"], "a.txt", { type: "a/b" });
    form.append("n", 1);
    form.append("file", file);
    form.append("n", new Blob(["b"]));
    form.append("renamed", file, "b.txt");
    same(form.get("file"), file);
    equal([form.getAll("n")[1].name, form.get("renamed").name, form.get("renamed").type], ["blob", "b.txt", "a/b"]);
    form.set("n", "");
    form.delete("file");
    equal([[...form.keys()], form.has("n"), form.has("file")], [["n", "renamed"], true, false]);
    throws("TypeError", () => form.append("a", "text", "a.txt"));
  },
  "multipart names are escaped": async () => {
    const form = new FormData();
    form.append('a"\nb', "1\n2");
    form.append("f", new Blob(["x\n"]), 'c"\n.txt');
    const response = new Response(form);
    const [, boundary] = response.headers.get("content-type").split("multipart/form-data; boundary=");
    equal((await response.text()).trimEnd().split("\r\n"), [
      ...[`--${boundary}`, 'Content-Disposition: form-data; name="a%22%0D%0Ab"', "", "1", "2"],
      ...[`--${boundary}`, 'Content-Disposition: form-data; name="f"; filename="c%22%0A.txt"'],
      ...["Content-Type: application/octet-stream", "", "x\n", `--${boundary}--`],
    ]);
  },
  "a form survives the trip through a body": async () => {
    const bytes = Uint8Array.from({ length: 256 }, (_, index) => index);
    const form = new FormData();
    form.append('é"; filename=x', "\r\n--\r\n\r\n");
    form.append("empty", "");
    form.append("f", new File([bytes], "ü.bin", { type: "a/b" }));
    const [text, empty, [, file]] = await new Response(form).formData();
    equal([text, empty], [['é"; filename=x', "\r\n--\r\n\r\n"], ["empty", ""]]);
    equal([file.name, file.type, await file.bytes()], ["ü.bin", "a/b", bytes]);
  },
  "forms from elsewhere are parsed or refused": async () => {
    equal([...(await parse("a=1&a=%C3%A9", "application/x-www-form-urlencoded; x=y"))], [["a", "1"], ["a", "é"]]);
    const part = '--b\r\ncontent-disposition: form-data; name="a"\r\n\r\n1\r\n';
    equal([...(await parse(`${part}--b--`, 'Multipart/Form-Data; Boundary="b"'))], [["a", "1"]]);
    for (const body of ["", part, "--b\r\nx: y\r\n\r\n1\r\n--b--", "--b\r\nx\r\n--b--"]) {
      await rejects("TypeError", parse(body, "multipart/form-data; boundary=b"));
    }
    for (const type of ["multipart/form-data", "text/plain"]) await rejects("TypeError", parse(`${part}--b--`, type));
  },
};
