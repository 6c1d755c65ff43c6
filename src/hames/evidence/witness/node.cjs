// Write down what node:test, jest, vitest and mocha report. NODE_OPTIONS loads this into each
// process of the gate; jest and mocha load it again, as a reporter.
'use strict';
const { appendFileSync, readFileSync, realpathSync } = require('fs');
const path = require('path');

const RUN = path.dirname(__dirname);
const BUSY = 'HAMES_WITNESS_BUSY';

function record(file, status, name = '', title = '') {
  const row = JSON.stringify({ file: String(file), status, name, function: title });
  appendFileSync(path.join(RUN, 'records', 'reports'), row + '\n');
}

// One file's results, in the form that jest and vitest share.
function recordFile(file, tests, broken) {
  for (const test of tests) {
    const status = test.status === 'passed' || test.status === 'failed' ? test.status : 'skipped';
    record(file, status, [...test.ancestorTitles, test.title].join(' > '), test.title);
  }
  record(file, broken && !tests.length ? 'failed' : 'ended');
}

class Reporter {
  constructor(mocha) {
    if (typeof mocha.on !== 'function') return;
    const events = { test: 'began', pass: 'passed', fail: 'failed', pending: 'skipped' };
    for (const [event, status] of Object.entries(events)) {
      mocha.on(event, (test) => record(test.file, status, test.fullTitle(), test.title));
    }
  }

  onTestStart(test) {
    record(test.path, 'began');
  }

  onTestResult(test, result) {
    recordFile(test.path, result.testResults, result.testExecError);
  }
}

function addOptions(...options) {
  const end = process.argv.indexOf('--', 2);
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
  process.env[BUSY] = '1';
}

function watchVitest() {
  const output = path.join(RUN, `vitest-${process.pid}.json`);
  addOptions('--reporter=default', '--reporter=json', `--outputFile.json=${output}`);
  process.on('exit', () => {
    try {
      for (const file of JSON.parse(readFileSync(output, 'utf8')).testResults) {
        recordFile(file.name, file.assertionResults, file.status === 'failed');
      }
    } catch {
      // It ran no tests.
    }
  });
}

// A reporter cannot be added without knowing the user's own, so listen to the stream that feeds
// them. Each test is an async resource, and the first one is the root that holds the stream.
function watchNodeTest(file) {
  record(file, 'entered');
  let root;
  const hook = require('async_hooks').createHook({
    init(id, type, trigger, resource) {
      if (type !== 'Test') return;
      if (!root) root = resource;
      else if (root.reporter) {
        hook.disable();
        listen(root.reporter, file);
      }
    },
  });
  hook.enable();
}

function listen(stream, file) {
  process.env[BUSY] = '1';
  record(file, 'began');
  const tell = (test, status) => record(file, status, `${test.name} (line ${test.line})`, test.name);
  const outcome = (status) => (test) => tell(test, test.skip || test.todo ? 'skipped' : status);
  stream.on('test:enqueue', (test) => tell(test, 'unrun'));
  stream.on('test:pass', outcome('passed'));
  stream.on('test:fail', outcome('failed'));
  stream.on('test:plan', (plan) => plan.nesting === 0 && record(file, 'ended'));
}

function start() {
  const main = process.argv[1];
  if (!main || process.env[BUSY] || !require('worker_threads').isMainThread) return;
  const program = path.basename(main).replace(/\.[cm]?js$/, '');
  if (program === 'jest') addOptions('--reporters=default', `--reporters=${__filename}`);
  else if (program === 'vitest') watchVitest();
  else if (program === 'mocha' || program === '_mocha') addOptions(`--reporter=${__filename}`);
  else if (!process.execArgv.includes('--test') || process.env.NODE_TEST_CONTEXT) {
    const file = realpathSync(require.resolve(main));
    const scripts = JSON.parse(readFileSync(path.join(RUN, 'protected.json'), 'utf8'));
    if (scripts.includes(file)) watchNodeTest(file);
  }
}

module.exports = Reporter;
try {
  start();
} catch {
  // Without a report the host falls back on the canary. The gate must run as it would have.
}
