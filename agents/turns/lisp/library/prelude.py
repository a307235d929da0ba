"""Library functions written in Lisp. The closures that they return can be saved like any other."""

from agents.turns.lisp.library.registry import LIBRARY
from agents.turns.lisp.reader import read_forms
from agents.turns.lisp.values import Closure

_SOURCE = """
(fn partial [f & fixed] (fn [& args] (apply f (concat fixed args))))
(fn comp [& fs]
  (let [[f & others] (reverse fs)]
    (fn [& args] (reduce (fn [x g] (g x)) (apply (or f identity) args) others))))
(fn juxt [& fs] (fn [& args] (map (fn [f] (apply f args)) fs)))
(fn complement [f] (fn [& args] (not (apply f args))))
(fn constantly [x] (fn [& _] x))
(fn fnil [f default] (fn [x & args] (apply f (if (nil? x) default x) args)))
(fn update [m k f & args] (assoc m k (apply f (get m k) args)))
(fn assoc-in [m [k & ks] v] (assoc m k (if ks (assoc-in (get m k) ks v) v)))
(fn update-in [m ks f & args] (assoc-in m ks (apply f (get-in m ks) args)))
(fn update-vals [m f] (zipmap (keys m) (map f (vals m))))
(fn update-keys [m f] (zipmap (map f (keys m)) (vals m)))
(fn reduce-kv [f start m] (reduce (fn [result [k v]] (f result k v)) start m))
(fn merge-with [f & maps]
  (reduce (fn [m [k v]] (assoc m k (if (contains? m k) (f (get m k) v) v))) {} (apply concat maps)))
(fn map-indexed [f xs] (map f (range (count xs)) xs))
(fn sum [xs] (apply + xs))
"""


def register_functions() -> None:
    """Add the functions of `_SOURCE` to `LIBRARY`."""
    for form in read_forms(_SOURCE):
        # Each closure captures the built-ins that it references, so redefining `count` cannot break it.
        LIBRARY[form[1].name] = Closure(form, LIBRARY)
