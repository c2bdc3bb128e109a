CREATE DATABASE shop;
USE shop;
CREATE TABLE item (id INT PRIMARY KEY, kind INT, name VARCHAR(40), KEY (kind)) ENGINE=InnoDB;
INSERT INTO item SELECT seq, seq % 7, MD5(seq) FROM seq_1_to_300;
SELECT kind, COUNT(*), MAX(name) FROM item GROUP BY kind INTO OUTFILE 'groups.out';
