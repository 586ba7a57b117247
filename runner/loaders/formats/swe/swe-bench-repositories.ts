// How swebench 4.1 runs the tests of SWE-bench's repositories, whose classic rows do not say.
import type { ParserName } from "../../../graders/kinds/tests/logs.js";
import { FROM_CHECKOUT } from "./row.js";

export interface Recipe {
  /** The test files are added to it. */
  readonly command: string;
  readonly parser: ParserName;
  /** As root, before the agent. */
  readonly setup?: string;
  /** For the agent's shell and the grader's. */
  readonly environment?: readonly string[];
  /** Only where it can work offline, and compiles something. An editable install needs no repeating. */
  readonly rebuild?: string;
  label?(testFile: string): string;
}

const pytest = (parser: ParserName, more?: Partial<Recipe>): Recipe => ({ command: "pytest -rA", parser, ...more });

/** Takes a version such as "3.2". */
const isBefore = (version: string, major: number, minor = 0): boolean => {
  const [first = 0, second = 0] = version.replace(/^v/, "").split(".").map(Number);
  return first < major || (first === major && second < minor);
};

export const GENERATE_LOCALE = "sed -i '/en_US.UTF-8/s/^# //' /etc/locale.gen && locale-gen || true";
const LOCALE = "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en PYTHONIOENCODING=utf8";

const django = (version: string): Recipe => ({
  command: `./tests/runtests.py --verbosity 2${version === "1.9" ? "" : " --settings=test_sqlite --parallel 1"}`,
  parser: "unittest",
  label: (file) => file.replace(/^tests\/|\.py$/g, "").replaceAll("/", "."),
  ...(isBefore(version, 4) && {
    setup: GENERATE_LOCALE,
    environment: isBefore(version, 3) ? [LOCALE, FROM_CHECKOUT] : [LOCALE],
  }),
});

const RECIPES: Record<string, Recipe | ((version: string) => Recipe)> = {
  "astropy/astropy": (version) =>
    pytest(
      "pytest_v2",
      isBefore(version, 3) ? { command: "pytest -rA -vv -o console_output_style=classic --tb=no" } : {},
    ),
  "django/django": django,
  "marshmallow-code/marshmallow": pytest("pytest"),
  "matplotlib/matplotlib": (version) =>
    pytest("matplotlib", isBefore(version, 3, 8) ? {} : { rebuild: "python -m pip install --no-build-isolation -e ." }),
  "mwaskom/seaborn": pytest("seaborn", { command: "pytest --no-header -rA" }),
  "pallets/flask": pytest("pytest"),
  "psf/requests": pytest("pytest_options", { environment: [FROM_CHECKOUT] }),
  "pvlib/pvlib-python": pytest("pytest"),
  "pydata/xarray": pytest("pytest"),
  "pydicom/pydicom": pytest("pytest_options"),
  "pylint-dev/astroid": pytest("pytest"),
  "pylint-dev/pylint": pytest("pytest_options"),
  "pytest-dev/pytest": pytest("pytest"),
  "pyvista/pyvista": pytest("pytest"),
  "scikit-learn/scikit-learn": pytest("pytest_v2", {
    rebuild: "python -m pip install --no-use-pep517 --no-build-isolation -e .",
  }),
  "sphinx-doc/sphinx": { command: "tox --current-env -epy39 -v --", parser: "pytest_v2" },
  "sqlfluff/sqlfluff": pytest("pytest"),
  "sympy/sympy": {
    command: "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose",
    parser: "sympy",
  },
};

/** Null when the recipe depends on a version, and there is none. */
export function recipeOf(repository: string, version: string | null): Recipe | null | undefined {
  const recipe = Object.hasOwn(RECIPES, repository) ? RECIPES[repository] : undefined;
  if (typeof recipe !== "function") return recipe;
  return version === null ? null : recipe(version);
}
