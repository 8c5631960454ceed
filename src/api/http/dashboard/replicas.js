// What each replica held of a key, just before the page read it.

import { explain, getJson, pathOf } from "./api.js";
import { html, note, table } from "./dom.js";

/** @import { KeyPlace } from "./place.js" */
/** @import { Replica } from "./wire.d.ts" */

/** Never fails, since the key may be readable all the same. @param {KeyPlace} place */
export async function replicasView({ namespace, key }) {
  try {
    /** @type {{partition: number, replicas: Replica[]}} */
    const { partition, replicas } = await getJson(pathOf("locate", namespace, key));
    const rows = replicas.map((replica) => [replica.name, holding(replica), replica.digest ?? "–"]);
    return html(
      "details",
      { className: "replicas" },
      html("summary", {}, `Replicas of partition ${partition}: ${verdict(replicas)}`),
      table(["Node", "Holds", "Digest"], rows),
      note("This is the key's own record. A collection's elements are records of their own, and are not compared."),
    );
  } catch (error) {
    return note(`The replicas are not known. ${explain(error)}`);
  }
}

/** @param {Replica} replica */
function holding({ alive, versions, digest }) {
  if (!alive) return "no answer";
  if (digest === null) return "nothing";
  if (versions === 0) return "a tombstone";
  return versions === 1 ? "1 version" : `${versions} versions`;
}

/** @param {Replica[]} replicas */
function verdict(replicas) {
  const answered = replicas.filter((replica) => replica.alive);
  const digests = new Set(answered.map((replica) => replica.digest));
  const count = `${answered.length} of ${replicas.length} answered`;
  return answered.length < 2 ? count : `${count}, and they ${digests.size === 1 ? "agree" : "differ"}`;
}
