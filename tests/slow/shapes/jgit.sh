# JGit reads the history and the status.
changes="word.txt new.txt"
setup() {
    put word.txt hello; save first; git gc -q
    put ~/reader/pom.xml '<project><modelVersion>4.0.0</modelVersion>' \
        '<groupId>test</groupId><artifactId>reader</artifactId><version>1</version><dependencies><dependency>' \
        '<groupId>org.eclipse.jgit</groupId><artifactId>org.eclipse.jgit</artifactId>' \
        '<version>6.10.0.202406032230-r</version></dependency></dependencies></project>'
    put ~/reader/Reader.java 'class Reader { public static void main(String[] words) throws Exception {' \
        '  var found = new org.eclipse.jgit.storage.file.FileRepositoryBuilder().findGitDir().build();' \
        '  var git = new org.eclipse.jgit.api.Git(found);' \
        '  for (var commit : git.log().call()) System.out.println(commit.getShortMessage());' \
        '  System.out.println(found.getWorkTree() + " " + git.status().call().getUntracked());' '} }'
    env -C ~/reader mvn -B $DEPENDENCY_PLUGIN:copy-dependencies
}
build() { java -cp "$HOME/reader/target/dependency/*" ~/reader/Reader.java; }
edit() { reword word.txt; save edit; put new.txt new; }
