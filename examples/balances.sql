-- Account balances that stay exact under pgbench's own transaction. Run it between these commands:
--
--   pgbench --initialize DATABASE
--   psql --file examples/balances.sql DATABASE
--   pgbench --client=4 --time=60 DATABASE
--
-- Then `TABLE audit`, also while pgbench runs, shows three equal totals and no wrong account.

\set ON_ERROR_STOP on

CREATE EXTENSION IF NOT EXISTS pg_strata;

-- pgbench inserts a row of history, and updates the account, its teller and its branch.
CREATE MATERIALIZED VIEW account_balances WITH (strata.continuous) AS
SELECT aid, sum(delta) AS balance, count(*) AS transfers FROM pgbench_history GROUP BY aid;

CREATE MATERIALIZED VIEW branch_balances WITH (strata.continuous) AS
SELECT bid, sum(abalance) AS balance, count(*) FILTER (WHERE abalance < 0) AS overdrawn FROM pgbench_accounts GROUP BY bid;
SELECT strata.add_level('bank_balance', 'branch_balances', keys => '{}');

CREATE VIEW audit AS
SELECT (SELECT balance FROM bank_balance) AS by_accounts,
       (SELECT coalesce(sum(balance), 0) FROM account_balances) AS by_history,
       (SELECT sum(bbalance) FROM pgbench_branches) AS by_branches,
       (SELECT count(*) FROM pgbench_accounts LEFT JOIN account_balances USING (aid) WHERE abalance <> coalesce(balance, 0)) AS wrong_accounts;
