// Score the columns in a JSON file with an ONNX model: node score.cjs MODEL COLUMNS
const ort = require("onnxruntime-web");
const columns = JSON.parse(require("fs").readFileSync(process.argv[3], "utf8"));
ort.env.wasm.numThreads = 1;

ort.InferenceSession.create(process.argv[2]).then(async (session) => {
  const feed = {};
  for (const { name, type } of session.inputMetadata) {
    const missing = type === "string" ? "" : NaN;
    feed[name] = new ort.Tensor(type, columns[name].map((value) => value ?? missing));
  }
  const { prediction, probabilities } = await session.run(feed);
  console.log(JSON.stringify([prediction.data, Array.from(probabilities.data)]));
});
