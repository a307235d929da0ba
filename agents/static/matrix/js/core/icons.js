import { guard } from "../../vendor/lit.js";
import * as lucide from "../../vendor/lucide.js";

/** Render the Lucide icon `name`, which must be listed in `vendor/update.sh`. */
export const renderIcon = (name, className = "") =>
  guard([name, className], () =>
    lucide.createElement(lucide[name], { class: `icon ${className}`, "aria-hidden": "true" }),
  );

/** Render a loading indicator. */
export const renderSpinner = () => renderIcon("LoaderCircle", "spin");
