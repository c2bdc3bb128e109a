BEGIN;
DELETE FROM item WHERE kind = 3;
ROLLBACK;
UPDATE item SET name = REVERSE(name) WHERE name REGEXP '^[a-c]';
INSERT IGNORE INTO item VALUES (1, 1, 'duplicate');
SELECT a.id, RANK() OVER (ORDER BY b.name), JSON_OBJECT('root', ROUND(SQRT(b.id), 3)) FROM item a JOIN item b ON b.id = a.id * 9 ORDER BY a.id INTO OUTFILE 'join.out';
