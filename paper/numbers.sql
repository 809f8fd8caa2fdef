-- Prints the paper's numbers and table rows as TeX definitions, from the CSVs in data/.
-- It fails if a number is missing, or if the data no longer bear out a claim that the text makes in words.
.import --csv data/cpu/product-steps.csv steps
.import --csv data/cpu/fake-vs-real.csv nvfp4
.import --csv data/cpu/accumulation.csv adders
.import --csv data/cpu/attn-context.csv context
.import --csv data/cpu/attn-fp8.csv fa4
.import --csv data/cpu/attn-fp4.csv fp4
.import --csv data/cpu/fa3-outliers.csv fa3
.import --csv data/cpu/format-mse.csv quartet
.import --csv data/cpu/layers-linear.csv linear
.import --csv data/cpu/layers-attention.csv attention
.import --csv data/h100/probe.csv probe
.import --csv data/h100/accumulation.csv gpu_adders
.import --csv data/h100/attn-context.csv gpu_context
.import --csv data/h100/attn-speed.csv speed

-- Imported cells are text, so `+ 0` comes before any comparison of sizes.
CREATE TABLE number (name PRIMARY KEY, style, value NOT NULL);
CREATE TABLE passage (name PRIMARY KEY, tex NOT NULL);
CREATE TABLE claim (words, holds);
CREATE TRIGGER refuted BEFORE INSERT ON claim WHEN NEW.holds IS NOT 1 BEGIN
    SELECT RAISE(FAIL, 'the data contradict a claim in the statement at this line');
END;

-- Products

CREATE VIEW product AS
SELECT replace(format, ':block=row', '') || iif(accumulate = 'fast', ' fast', '') AS setting,
    max(iif(comparison = 'real_vs_reference', relative_norm + 0, NULL)) AS real_error,
    max(iif(comparison = 'fake_vs_reference', relative_norm + 0, NULL)) AS fake_error,
    max(iif(comparison = 'real_vs_fake', relative_norm + 0, NULL)) AS gap,
    max(iif(comparison = 'real_adder', relative_norm + 0, NULL)) AS adder,
    max(iif(comparison = 'fake_operands_rounded', relative_norm + 0, NULL)) AS operands
FROM steps GROUP BY format, accumulate;

INSERT INTO number VALUES
    ('product m', 'count', (SELECT m FROM steps)),
    ('product n', 'count', (SELECT n FROM steps)),
    ('product k', 'count', (SELECT k FROM steps)),
    ('product agreement', 'bound', (SELECT max(abs(real_error / fake_error - 1)) FROM product)),
    ('e4m3 error', 'percent', (SELECT real_error FROM product WHERE setting = 'e4m3')),
    ('e4m3 gap', 'percent', (SELECT gap FROM product WHERE setting = 'e4m3')),
    ('e4m3 adder', 'percent', (SELECT adder FROM product WHERE setting = 'e4m3')),
    ('e4m3 operands', 'percent', (SELECT operands FROM product WHERE setting = 'e4m3')),
    ('nvfp4 cases', 'count', (SELECT count(DISTINCT "case") FROM nvfp4)),
    ('promotion', 'count', (SELECT promote FROM adders WHERE adder = 'e4m3 h100 promoted')),
    ('longest k', 'count', (SELECT max(k + 0) FROM adders));
INSERT INTO number SELECT adder || ' ' || distribution || ' ' || iif(k = '65536', 'longest', 'usual'), 'percent', relative_norm
FROM adders WHERE k IN ((SELECT k FROM steps), '65536');

INSERT INTO claim SELECT 'mxfp4, and nvfp4 without a global scale, have the bits of fake',
    (SELECT gap = 0 FROM product WHERE setting = 'mxfp4') AND max(max_abs + 0) = 0
FROM nvfp4 WHERE format = 'nvfp4:global=1' AND comparison = 'real_vs_fake';
INSERT INTO claim SELECT 'fake''s own rounding outweighs the adder', operands > adder FROM product WHERE operands > 0;
INSERT INTO claim SELECT 'on positive inputs the error is a loss', abs(1 - gain - relative_norm) < 0.01 * relative_norm
FROM adders WHERE adder = 'e4m3 h100 fast' AND distribution = 'positive' AND k + 0 >= 4096;

-- Attention

CREATE VIEW sweep AS
SELECT v, recipe, keys + 0 AS keys, real_error + 0 AS real_error, relative_norm + 0 AS fake_error,
    p_error + 0 AS p_error, adder_error + 0 AS adder_error
FROM context WHERE comparison = 'fake_vs_reference';

CREATE VIEW saturation AS
SELECT method, real.relative_norm + 0 AS real_error, fake.relative_norm + 0 AS fake_error, real.keys, real.p_saturated
FROM fa4 AS real JOIN fa4 AS fake USING ("case", method)
WHERE "case" = '1x16384x16x128' AND real.comparison = 'real_vs_reference' AND fake.comparison = 'fake_vs_reference';

INSERT INTO number VALUES
    ('queries', 'count', (SELECT queries FROM context)),
    ('dim', 'count', (SELECT dim FROM context)),
    ('usual keys', 'count', (SELECT keys FROM sweep WHERE keys = 8192)),
    ('most keys', 'count', (SELECT max(keys) FROM sweep)),
    ('fa4 keys', 'count', (SELECT keys FROM saturation)),
    ('fa4 fake', 'percent', (SELECT fake_error FROM saturation WHERE method = 'e4m3 (8, 0)')),
    ('fa4 today', 'percent', (SELECT real_error FROM saturation WHERE method = 'e4m3 (8, 0)')),
    ('fa4 lagging', 'percent', (SELECT real_error FROM saturation WHERE method = 'e4m3 (8, 4)')),
    ('fa4 saturated', 'percent', (SELECT p_saturated FROM saturation WHERE method = 'e4m3 (8, 4)'));
WITH point AS (SELECT recipe || ' ' || v || iif(keys = 8192, ' usual ', ' most ') AS name, *
               FROM sweep WHERE keys IN (8192, (SELECT max(keys) FROM sweep)))
INSERT INTO number
SELECT name || 'real', 'percent', real_error FROM point UNION ALL
SELECT name || 'fake', 'percent', fake_error FROM point UNION ALL
SELECT name || 'adder', 'percent', adder_error FROM point UNION ALL
SELECT name || 'p', 'percent', p_error FROM point UNION ALL
SELECT name || 'excess', 'percent', real_error / fake_error - 1 FROM point;

INSERT INTO claim SELECT 'with normal V, rounding P outweighs the adder', p_error > adder_error FROM sweep WHERE v = 'normal';
INSERT INTO claim SELECT 'fake cannot tell FA4''s settings apart', count(DISTINCT fake_error) = 1
FROM saturation WHERE method LIKE 'e4m3%';

-- A model's layers

CREATE VIEW layer AS
SELECT 'linear' AS kind, replace(format, ':block=row', '') || iif(accumulate = 'fast', ' fast', '') AS setting, layer,
    real_error + 0 AS real_error, fake_error + 0 AS fake_error, adder_error + 0 AS adder_error, real_gain FROM linear
UNION ALL
SELECT 'attention', recipe, layer, real_error + 0, fake_error + 0, adder_error + 0, real_gain FROM attention;

CREATE VIEW missed AS SELECT * FROM layer ORDER BY real_error / fake_error DESC LIMIT 1;

INSERT INTO number VALUES
    ('linear layers', 'count', (SELECT count(DISTINCT layer) FROM linear)),
    ('linear tokens', 'count', (SELECT m FROM linear)),
    ('linear k', 'count', (SELECT max(k + 0) FROM linear)),
    ('linear agreement', 'bound', (SELECT max(abs(real_error / fake_error - 1)) FROM layer WHERE kind = 'linear')),
    ('attention layers', 'count', (SELECT count(DISTINCT layer) FROM attention)),
    ('attention tokens', 'count', (SELECT keys FROM attention)),
    ('attention queries', 'count', (SELECT rows FROM attention)),
    ('missed real', 'percent', (SELECT real_error FROM missed)),
    ('missed fake', 'percent', (SELECT fake_error FROM missed)),
    ('missed adder', 'percent', (SELECT adder_error FROM missed)),
    ('missed ratio', 'ratio', (SELECT real_error / fake_error FROM missed)),
    ('missed loss', 'percent', (SELECT 1 - real_gain FROM missed)),
    ('missed promoted', 'percent',
        (SELECT real_error FROM layer WHERE setting = 'vllm-e4m3' AND layer = (SELECT layer FROM missed))),
    ('int8 weights ratio', 'ratio', (SELECT max(real_error / fake_error) FROM layer WHERE setting = 'quantgap-int8')),
    ('others agreement', 'bound', (SELECT max(abs(real_error / fake_error - 1)) FROM layer
                                     WHERE setting = 'fa3-e4m3' AND layer != (SELECT layer FROM missed)));

INSERT INTO passage SELECT kind || ' rows', group_concat(line, ' ') FROM (
    SELECT kind, printf('\texttt{%s} & %.1f & %.1f & %.2f--%.2f & %.2f \\', setting, 100 * avg(fake_error),
        100 * avg(real_error), min(real_error / fake_error), max(real_error / fake_error), 100 * max(adder_error)) AS line
    FROM layer GROUP BY setting ORDER BY avg(real_error))
GROUP BY kind;

INSERT INTO claim SELECT 'the miss is FA3''s first layer', setting = 'fa3-e4m3' AND layer = 'layers.0.self_attn' FROM missed;
INSERT INTO claim SELECT 'fake ranks it the safest layer', fake_error = (SELECT min(fake_error) FROM layer WHERE setting = 'fa3-e4m3')
FROM missed;
INSERT INTO claim SELECT 'elsewhere Q and K matter most', qk_error + 0 > max(p_error + 0, v_error + 0, adder_error + 0)
FROM attention WHERE recipe = 'fa3-e4m3' AND layer != 'layers.0.self_attn';

-- Tensor cores

CREATE VIEW repeated AS
SELECT 'products' AS kind, gpu.relative_norm + 0 AS gpu, cpu.relative_norm + 0 AS cpu
FROM gpu_adders AS gpu JOIN adders AS cpu USING (adder, distribution, k) WHERE gpu.engine = 'tensor cores'
UNION ALL
SELECT 'attentions', gpu.relative_norm + 0, cpu.relative_norm + 0
FROM gpu_context AS gpu JOIN context AS cpu USING (v, recipe, keys, comparison)
WHERE gpu.engine = 'tensor cores' AND comparison = 'real_vs_reference';

INSERT INTO passage VALUES ('gpu', (SELECT gpu FROM probe));
INSERT INTO number SELECT 'repeated ' || kind, 'count', count(*) FROM repeated GROUP BY kind;
INSERT INTO number VALUES
    ('repeated digits', 'count', (SELECT floor(-log10(max(max(abs(gpu / cpu - 1)), 1e-15))) FROM repeated)),
    ('probe modes', 'count', (SELECT count(*) FROM probe WHERE verdict = 'matches')),
    ('probe outputs', 'count', (SELECT sum(on_tensor_cores) FROM probe)),
    ('speed heads', 'count', (SELECT heads FROM speed)),
    ('speed tokens', 'count', (SELECT keys FROM speed)),
    ('speed dim', 'count', (SELECT dim FROM speed));
INSERT INTO number
SELECT recipe || ' ' || distribution || ' error', 'percent', relative_norm FROM speed UNION ALL
SELECT recipe || ' speedup', 'ratio', total_speedup FROM speed WHERE distribution = 'normal' UNION ALL
SELECT recipe || ' tflops', 'count', round(tflops) FROM speed WHERE distribution = 'normal';

INSERT INTO claim SELECT 'no bit differs', sum(different) = 0 FROM probe;
INSERT INTO claim SELECT 'every timed recipe ran on tensor cores', engine = 'tensor cores' FROM speed;
INSERT INTO claim SELECT 'promotion gives back part of the gain', cured.total_speedup + 0 BETWEEN 1 AND plain.total_speedup + 0
FROM speed AS cured JOIN speed AS plain USING (distribution) WHERE cured.recipe = 'vllm-e4m3' AND plain.recipe = 'fa3-e4m3';
INSERT INTO claim SELECT 'the fastest', recipe = 'quantgap-e4m3' FROM speed ORDER BY total_speedup + 0 DESC LIMIT 1;
INSERT INTO claim SELECT 'the most accurate in 8 bits', recipe = 'quantgap-int8'
FROM speed WHERE distribution = 'outliers' AND recipe != 'fa3-bf16' ORDER BY relative_norm + 0 LIMIT 1;

-- Published figures

CREATE VIEW reproduced AS
SELECT 1 AS part, rowid AS place, method AS label, rmse AS ours, published, difference FROM fa3
UNION ALL
SELECT 2, rowid, method, mean_abs, published, difference FROM fp4 WHERE source != '' AND keys = '1024'
UNION ALL
SELECT 3, rowid, replace(replace(method, 'with headroom, ', ''), 'scale=', ''), ours, published, difference FROM quartet
WHERE quantity = 'relative_mse' AND data NOT LIKE '%product%' AND data != 'analytic';

INSERT INTO passage SELECT 'published rows ' || part, group_concat(line, ' ') FROM (
    SELECT part, printf('%s & %#.3g & %g & $%+.1f$ \\', label, 1e3 * ours, 1e3 * published, 100 * difference) AS line
    FROM reproduced ORDER BY part, place)
GROUP BY part;

INSERT INTO number VALUES
    ('fa3 tokens', 'count', (SELECT keys FROM fa3)),
    ('fa3 dim', 'count', (SELECT dim FROM fa3)),
    ('fa3 agreement', 'bound', (SELECT max(abs(difference)) FROM fa3)),
    ('fp4 shown tokens', 'count', (SELECT keys FROM fp4 WHERE keys = '1024')),
    ('fp4 cells', 'count', (SELECT count(*) FROM fp4 WHERE source != '')),
    ('fp4 agreement', 'bound', (SELECT max(abs(difference)) FROM fp4)),
    ('deepseek k', 'count', (SELECT k FROM adders WHERE source != '')),
    ('deepseek published', 'percent', (SELECT published FROM adders WHERE source != '')),
    ('deepseek ours', 'percent', (SELECT max_rel FROM adders WHERE source != ''));

INSERT INTO claim SELECT 'FA3''s table is reproduced', abs(difference) < 0.2 FROM fa3;

-- Percentages have two significant digits, and a bound is rounded up.
SELECT printf('\define{%s}{%s}', name, CASE style
    WHEN 'count' THEN replace(printf(iif(value + 0 < 10000, '%d', '%,d'), value), ',', '{,}')
    WHEN 'ratio' THEN printf('%.2f', value)
    WHEN 'percent' THEN printf('%.*f\%%', places, 100 * value)
    WHEN 'bound' THEN printf('%.*f\%%', places, ceil(100 * value * pow(10, places)) / pow(10, places)) END)
FROM (SELECT *, max(0, -1 - floor(log10(abs(value)))) AS places FROM number)
UNION ALL
SELECT printf('\define{%s}{%s}', name, tex) FROM passage;
