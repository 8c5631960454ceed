// Numbers and times, as people read them.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Such as "1.23K". @param {number} number */
export const compact = (number) => compactFormat.format(number);

/** Such as "1,234". @param {number} number */
export const exact = (number) => number.toLocaleString("en");

/** Such as "1.21 KiB". @param {number} bytes */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount < 100 ? Number(amount.toPrecision(3)) : Math.round(amount)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} bytes */
export const exactSize = (bytes) => `${exact(bytes)} ${bytes === 1 ? "byte" : "bytes"}`;

/** Such as "365 days". @param {number} seconds */
export function duration(seconds) {
  const units = Object.entries({ days: 86_400, hours: 3600, minutes: 60 });
  const unit = units.find(([, length]) => seconds >= 2 * length);
  return unit ? `${Math.round(seconds / unit[1])} ${unit[0]}` : `${seconds.toFixed(1)} seconds`;
}

/** @param {?string | undefined} time In RFC 3339. */
export const expiry = (time) => (time ? `${time.slice(0, 19).replace("T", " ")} UTC` : "never");
