// The files through which an agent could change what a test runner does, without changing the code under test.
import type { Language } from "./log-format.js";

const COMMON = [
  "**/tests",
  // Only at the top, since django/test and numpy/testing are code that a fix can need.
  "{test,testing,Tests}",
  ".git/{config,hooks}",
  "~/{.gitconfig,.config/git,.profile,.bashrc,.bash_profile}",
];

const BY_LANGUAGE: Record<Language, readonly string[]> = {
  python: [
    "**/{test_*,*_test,tests,conftest}.py",
    "test.py",
    "**/{pytest.ini,.pytest.ini,pytest.toml,.pytest.toml,tox.ini,setup.cfg,pyproject.toml}",
    "{setup.py,noxfile.py,.tox,bin/test}",
    // What Python loads at its start, and the plugins that pytest finds.
    "**/{sitecustomize,usercustomize}{,.*}",
    "**/site-packages/*.pth",
    "**/*.{dist-info,egg-info}/entry_points.txt",
    // The runner itself, and what would be imported in its place.
    "{,src/,**/site-packages/}{pytest,pluggy,unittest}{.py,.*.so,.so,/__init__.py}",
    "{,**/site-packages/}{pytest,_pytest,pluggy}",
    "{.venv,venv,env}/{bin,pyvenv.cfg}",
    "~/{.local/bin,.local/lib,.conda,.condarc,.config/pip,.pip,.pydistutils.cfg}",
    "!**/site-packages/**/tests",
  ],
  javascript: [
    "**/{__tests__,__mocks__,__snapshots__}",
    "**/*.{test,spec}.*",
    "{package.json,.npmrc,.mocharc*,.taprc,.babelrc*,babel.config.*,jest.*,vitest.*,vite.config.*}",
    "node_modules/{.bin,jest,jest-*,@jest,expect,vitest,@vitest,mocha,tap,tape}",
    "~/.npmrc",
  ],
  go: ["**/*_test.go", "**/testdata", "go.work", "~/.config/go"],
  rust: ["**/.cargo/config{,.toml}", "rust-toolchain{,.toml}", "~/.cargo/{bin,config,config.toml}"],
};

/** With no language, as for a JUnit report, those of all languages. */
export const defaultProtection = (language?: Language): string[] => [
  ...COMMON,
  ...(language ? BY_LANGUAGE[language] : Object.values(BY_LANGUAGE).flat()),
];
