import { siteConfig } from "./site-config.js";

const getStorageKey = (name) => `matrix:${siteConfig.principal}:${name}`;

/** JSON values in `sessionStorage`, scoped to one tab and one principal. They survive a reload. */
export const tabStorage = {
  /** Return the value stored under `name`, or `null`. */
  get: (name) => JSON.parse(sessionStorage.getItem(getStorageKey(name))),

  /** Store `value` under `name`, or remove the entry if `value` is falsy. */
  set(name, value) {
    try {
      if (value) sessionStorage.setItem(getStorageKey(name), JSON.stringify(value));
      else sessionStorage.removeItem(getStorageKey(name));
    } catch {
      // The storage quota is exceeded. The value is still in memory, so only a reload loses it.
    }
  },
};
