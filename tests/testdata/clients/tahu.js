// Eclipse Tahu's edge node, with one device. It takes a command a line: see payloads_test.go.
import { createInterface } from "node:readline";
import { newClient } from "sparkplug-client";

const client = newClient({
  serverUrl: `tcp://${process.argv[2]}`, username: "", password: "", groupId: "north", edgeNode: "line-1", clientId: "line-1", keepalive: 600,
});

/**
 * @param {number} rpm
 * @param {boolean} isDefinition
 */
function motor(rpm, isDefinition) {
  return { isDefinition, templateRef: isDefinition ? undefined : "Motor", metrics: [{ name: "rpm", type: "UInt32", value: rpm }] };
}

function beBorn() {
  const timestamp = Date.now();
  client.publishNodeBirth({
    timestamp,
    metrics: [{ name: "Node Control/Rebirth", type: "Boolean", value: false }, { name: "Motor", type: "Template", value: motor(0, true) }],
  });
  const recipe = { numOfColumns: 2, columns: ["step", "note"], types: ["Int32", "String"], rows: [[1, "warm"]] };
  client.publishDeviceBirth("press", {
    timestamp,
    metrics: [
      { name: "temp", alias: 1, type: "Float", value: 20.5, properties: { engUnit: { type: "String", value: "C" } } },
      { name: "speed", alias: 2, type: "Int16", value: -5 },
      { name: "motor", alias: 3, type: "Template", value: motor(900, false) },
      { name: "recipe", alias: 4, type: "DataSet", value: recipe },
    ],
  }, { compress: true, algorithm: "GZIP" });
}

client.on("birth", beBorn);
client.on("ncmd", ({ metrics }) => {
  if (metrics[0].name === "Node Control/Rebirth" && metrics[0].value) beBorn();
});
client.on("dcmd", (_, { metrics: [m] }) => console.log("command", m.name, m.type, m.value));

for await (const command of createInterface({ input: process.stdin })) {
  if (command === "gap") {
    client.incrementSeqNum();
    client.publishDeviceData("press", { timestamp: Date.now(), metrics: [{ alias: 2, type: "Int16", value: 7 }] });
  } else {
    const metrics = [{ alias: 1, type: "Float", value: 21.25 }, { alias: 3, type: "Template", value: motor(950, false) }];
    client.publishDeviceData("press", { timestamp: Date.now(), metrics }, { compress: true });
  }
}
